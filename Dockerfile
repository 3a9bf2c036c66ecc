# This image has the C++ compiler, make and Perl that the vendored OpenSSL and librdkafka need.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --features cluster --bin scd && strip target/release/scd

FROM debian:bookworm-slim
# Object stores, Kafka and PostgreSQL are verified against the system's roots.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/scd /usr/local/bin/
USER 1000:1000
WORKDIR /project
ENTRYPOINT ["scd"]
