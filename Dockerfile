# Build with hack/image, which first compiles the static binary that this copies.
FROM scratch
LABEL org.opencontainers.image.title="berth" \
      org.opencontainers.image.description="A small, fast secondary scheduler for Kubernetes" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY target/image/berth LICENSE /
USER 65532:65532
EXPOSE 10251
ENTRYPOINT ["/berth"]
CMD ["run"]
