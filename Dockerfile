FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path crates/wakeline --root /out

FROM debian:bookworm-slim
# The SQL Server driver loads Kerberos when a login asks for it.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libgssapi-krb5-2 libssl3 tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /data wakeline
COPY --from=build /out/bin/wakeline /usr/local/bin/
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8425
ENTRYPOINT ["wakeline"]
CMD ["run"]
