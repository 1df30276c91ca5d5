//! Which addresses a confined program needs a second yes for. Nothing here connects.

use oncegate_egress::tunnel::{Place, is_private};

#[test]
fn an_address_that_is_not_the_internets_is_private_in_any_form() {
    let private = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.2 168.63.129.16 169.254.169.254 172.31.0.1 \
        192.168.1.1 198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00:ec2::254 ff02::1 \
        ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a9fe:a9fe 2002:7f00:1::";
    for address in private.split(' ') {
        assert!(is_private(address.parse().unwrap()), "{address}");
    }
    for address in
        "1.2.3.4 100.128.0.1 172.32.0.1 2600::1 ::ffff:1.2.3.4 64:ff9b::102:304".split(' ')
    {
        assert!(!is_private(address.parse().unwrap()), "{address}");
    }
}

#[test]
fn a_place_has_one_spelling() {
    let spelling = |text| Place::parse(text).map(|place| place.to_string());
    for text in ["2130706433:80", "0x7f.1:80", "[::ffff:127.0.0.1]:80"] {
        assert_eq!(spelling(text).unwrap(), "127.0.0.1:80");
    }
    assert_eq!(spelling("Bücher.Example.:443").unwrap(), "xn--bcher-kva.example:443");
    for text in
        ["a.example", "a.example:0", "a.example:65536", "a@b.example:80", "*.example:80", ":80"]
    {
        assert_eq!(spelling(text), None, "{text}");
    }
}
