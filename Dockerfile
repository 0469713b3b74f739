# The same image as hack/image builds, which hack/check-dockerfile checks.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo rustc --locked --profile dist --bin roadstead -- -C target-feature=+crt-static

FROM scratch
COPY --from=build /src/target/dist/roadstead /usr/local/bin/roadstead
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY LICENSE /LICENSE
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["roadstead"]
