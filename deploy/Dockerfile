# From the repository's root: docker build -f deploy/Dockerfile -t word-count .
FROM rust:1.90-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release -p microburst --features cluster,http,tls,zookeeper --example deployed_word_count

FROM debian:bookworm-slim
COPY --from=build /source/target/release/examples/deployed_word_count /usr/local/bin/word-count
USER 10001:10001
EXPOSE 6700 9100
# No shell in between, so SIGTERM reaches the worker.
ENTRYPOINT ["/usr/local/bin/word-count"]
