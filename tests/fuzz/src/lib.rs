//! What must hold for any input to each parser. The product's tests run the seeds.
#![expect(clippy::unwrap_used, reason = "a panic is how a target reports a finding")]

mod confined;
mod form;
mod hook;
mod mcp;
mod policy;
mod prompt;
mod route;
mod rules;

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use oncegate::{Code, Digest, Gate, KeySigner, PolicySource, Publisher, Redemption, Signer};

use signed_note::{Note, StandardSigner};

/// One parser.
pub struct Target {
    /// For `FUZZ_TARGET`.
    pub name: &'static str,
    /// Panics at a finding, and says whether the input was taken.
    pub run: fn(&str) -> bool,
    /// Inputs that are taken.
    pub seeds: &'static [&'static str],
}

/// All of them.
pub static TARGETS: [Target; 13] = [
    Target {
        name: "rules",
        run: rules::condition,
        seeds: &[
            "args.amount * 2 > money('5 EUR') ? args.count % 2 == 1 : has(args.absent)\n",
            "destinations.exists(d, d.domain in ['a']) || args.to[0].matches('^a.*$')\n",
            "(now - duration('48h')).getHours('UTC') < size(args.note) && args.day < date(now)\n",
        ],
    },
    Target {
        name: "routes",
        run: route::route,
        seeds: &["/a/search\n/a/{id}/b/{name}.json\n/a/7/b/x.json\n"],
    },
    Target {
        name: "confined",
        run: confined::line_or_place,
        seeds: &[
            "A=1 git push \"$(b 'c')\" 2>&1 | (cat <<E; d) # e\n",
            "[::ffff:10.0.0.1]:80\n",
            "Bücher.example.:443\n",
            "a.example..:443\n",
        ],
    },
    Target {
        name: "forms",
        run: form::form,
        seeds: &[
            "a[0][b]=1&a[1][c][]=x+y&id=1&id=2&tags=a,b&map[0]=%C3%A9&json=%5B1%5D\n",
            "map[]=x\n",
            "id[0][0][b]\n",
        ],
    },
    Target {
        name: "shell",
        run: policy::shell,
        seeds: &[
            "cd 'a b' && grep -rn \"x\\|y$\" ../src 2>/dev/null | head -n 5; timeout 9 git log HEAD~2\n",
        ],
    },
    Target {
        name: "arguments",
        run: arguments,
        seeds: &[r#"{"b": [1.50, -0, 1E+2, true], "a": {"\u00e9\ud83d\ude00\n": null}}"#],
    },
    Target {
        name: "fields",
        run: policy::fields,
        seeds: &[
            r#"{"money": " 18.005 ", "currency": "kwd", "integer": "1e3", "number": -0.10}"#,
            r#"{"date": "2026-02-28", "timestamp": "2026-01-31T09:30:00+01:00", "boolean": "True"}"#,
            r#"{"email": "A.b@Bücher.example", "url": "HTTP://a.example:80/x/../y?q#f", "token": 18}"#,
            r#"{"path": "a/./b/../c", "list": "[{\"text\": \"é\"}]", "any": {"x": [1.0, 2e1]}}"#,
            r#"{"drive": "c:\\A\\b/../c.txt", "email": "Kim <k@a.example>", "ordered": {"b": 1, "a": 2}}"#,
            r#"{"links": "evil&#46;example (/\\x) 10.0.0.1", "coins": 5, "either": [1], "id": null}"#,
        ],
    },
    Target {
        name: "entries",
        run: policy::entries,
        seeds: &[
            "**/.{env,ssh}[^a]*\n/a/.envrc\n",
            "https://*.a.example/x/*?q=1\nhttps://b.a.example/%78/y?q=1\n",
            "c*@*.example\nceo+x@a.example\n",
            "git diff|log [-p -n=NUMBER] REVISION...\ngit log -pn 3 main~2\n",
        ],
    },
    Target {
        name: "prompts",
        run: prompt::prompt,
        seeds: &["Pay 'Kim Lee' at (https://a.example/%41), “./etc” and 请付给GB29。\n"],
    },
    Target {
        name: "hooks",
        run: hook::event,
        seeds: &[
            r#"{"hook_event_name":"PreToolUse","session_id":"s","cwd":"/a","tool_name":"Bash","tool_input":{"command":"cd b && cat --x=../c"}}"#,
            r#"{"hook_event_name":"BeforeTool","session_id":"s","cwd":"/a","tool_name":"web_fetch","tool_input":{"prompt":"see https://a.example"}}"#,
            r#"{"hook_event_name":"PreToolUse","session_id":"s","cwd":"/a","tool_name":"apply_patch","tool_input":"*** Update File: @b\n*** Move to: ../c"}"#,
            r#"{"hook_event_name":"PostToolUse","session_id":"s","cwd":"/a","tool_name":"Grep","tool_input":{"path":["b"]},"tool_response":{"content":[{"text":"1"}]}}"#,
        ],
    },
    Target {
        name: "tokens",
        run: tokens,
        seeds: &[concat!(
            r#"{"typ":"oncegate-intent+jwt","alg":"ES256","kid":"KID"}"#,
            "\n",
            r#"{"iss":"ISS","aud":"oncegate","jti":"01234567890123456789012345678901234a","sub":"u","#,
            r#""agent":"a","tool":"t","args_hash":"HASH","amount":[],"policy_version":"HASH","#,
            r#""iat":4000000000,"exp":4000000100}"#,
        )],
    },
    Target {
        name: "messages",
        run: mcp::message,
        seeds: &[
            r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{"b":1}}}"#,
            r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"x"}}"#,
            r#"{"jsonrpc":"2.0","id":"q","result":{}}"#,
        ],
    },
    Target {
        name: "packs",
        run: packs,
        seeds: &[
            r#"{"name":"p","config":"c","fixtures":[{"name":"f","text":"","swaps":{"a":""}}],"module":"AGFzbQ=="}"#,
        ],
    },
];

/// What is taken is JSON to another parser too, and is written in a form that reads the same.
fn arguments(text: &str) -> bool {
    let Ok(value) = oncegate_json::parse(text, 64) else { return false };
    serde_json::from_str::<serde::de::IgnoredAny>(text).unwrap();
    let written = value.to_text();
    assert_eq!(oncegate_json::parse(&written, 64).as_ref(), Ok(&value));
    let theirs = |text| serde_json::from_str::<serde_json::Value>(text).ok();
    assert!(theirs(text).is_none() || text.contains('$') || theirs(text) == theirs(&written));
    true
}

/// Nothing is allowed, even where the gate's own key signs a header and claims, on two lines.
fn tokens(text: &str) -> bool {
    static GATE: LazyLock<(tempfile::TempDir, Gate, KeySigner)> = LazyLock::new(|| {
        let dir = tempfile::tempdir().unwrap();
        let gate = Gate::init(dir.path(), &PolicySource::example()).unwrap();
        let pem = std::fs::read_to_string(dir.path().join("keys/signing.key")).unwrap();
        (dir, gate, KeySigner::from_pem(&pem).unwrap())
    });
    let (_, gate, signer) = &*GATE;
    let token = text.split_once('\n').map_or(text.into(), |(header, claims)| {
        let header = header.replace("KID", signer.verifying_key().id());
        let claims = claims.replace("ISS", &gate.admin().status().unwrap().issuer);
        let parts = [header, claims.replace("HASH", &"0".repeat(64))];
        let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
        let signature = BASE64_URL_SAFE_NO_PAD.encode(signer.sign(signed.as_bytes()).unwrap());
        format!("{signed}.{signature}")
    });
    let code = gate.redeem(&Redemption::new("a", "t", "{}", token)).decision().code.clone();
    assert!(matches!(code, Code::IntentTampered | Code::Expired | Code::TtlTooLong), "{code}");
    code == Code::Expired
}

/// The input is tried as a pack, as a signed pack's body, and as damage to that pack.
fn packs(text: &str) -> bool {
    static KEY: LazyLock<(String, String)> = LazyLock::new(|| {
        let dir = tempfile::tempdir().unwrap();
        let public = Publisher::create("p", &dir.path().join("key")).unwrap().public_key().into();
        (std::fs::read_to_string(dir.path().join("key")).unwrap(), public)
    });
    let read = |pack: &str| PolicySource::from_pack(pack.into(), &Default::default()).ok();
    assert!(read(text).is_none() && read(&format!("oncegate pack 1\n{text}")).is_none());

    let module = BASE64_STANDARD.decode("AGFzbQ==").unwrap();
    let version = PolicySource::new("c").module(module).version();
    let lines = format!("oncegate pack 1\n{version}\n{}\n{}\n", Digest::of(text), KEY.1);
    let mut note = Note::new(lines.as_bytes(), &[]).unwrap();
    note.add_sigs(&[&StandardSigner::new(&KEY.0).unwrap()]).unwrap();
    let note = String::from_utf8(note.to_bytes()).unwrap();
    let (before, after) = note.split_at(note.floor_char_boundary(text.len() % note.len()));
    let packs = [format!("{before}{text:.9}{after}{text}"), format!("{note}{text}")];
    let taken =
        packs.map(|pack| read(&pack).inspect(|source| assert_eq!(source.version(), version)));
    matches!(taken, [_, Some(_)])
}
