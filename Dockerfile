# Untested: it has never been built.
FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path host/cli --root /usr/local && mkdir /empty

FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /usr/local/bin/oncegate /usr/local/bin/
COPY --from=build --chown=nonroot --chmod=700 /empty /var/lib/oncegate
ENV ONCEGATE_DIR=/var/lib/oncegate
VOLUME /var/lib/oncegate
EXPOSE 8470
ENTRYPOINT ["oncegate"]
# Beyond loopback it needs TLS, or ONCEGATE_SERVER_BEHIND_TLS_PROXY=true.
CMD ["serve", "--listen", "0.0.0.0:8470"]
