FROM node:22-bookworm-slim AS node

FROM rust:1.95-bookworm AS build
COPY --from=node /usr/local /opt/node
ENV PATH=/opt/node/bin:$PATH
WORKDIR /source
COPY . .
# Where npm fails, the build only warns and leaves the dashboard out.
RUN cargo build --release --locked && test -s target/release/build/weir-gateway-*/out/dashboard.js

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/tokenweir /usr/local/bin/
RUN install -d -o 10001 -g 10001 /var/lib/tokenweir
USER 10001:10001
WORKDIR /var/lib/tokenweir
VOLUME /var/lib/tokenweir
ENV TOKENWEIR_LISTEN=0.0.0.0:8400 TOKENWEIR_ADMIN=0.0.0.0:8401 TOKENWEIR_DATA_DIR=/var/lib/tokenweir
EXPOSE 8400 8401
ENTRYPOINT ["tokenweir"]
CMD ["serve"]
