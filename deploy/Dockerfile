# Build it from the project's root: docker build -f deploy/Dockerfile -t worlddb .
FROM python:3.12-slim

COPY pyproject.toml requirements.lock README.md LICENSE /source/
COPY engine /source/engine
# The package links to it, for worlddb demo.
COPY examples/history.jsonl /source/examples/
COPY kernels /source/kernels
COPY ledger /source/ledger
RUN pip install --no-cache-dir --constraint /source/requirements.lock '/source[server]' \
    && rm -r /source \
    && useradd --uid 7411 worlddb \
    && install -d -o worlddb /data

USER worlddb
VOLUME /data
# The model and the compiled kernels are kept with the store, so that a restart fetches and compiles nothing.
ENV HF_HOME=/data/cache/models NUMBA_CACHE_DIR=/data/cache/kernels XDG_CACHE_HOME=/data/cache
# A container must listen beyond loopback to be reached, and the server then refuses to start without tokens.
ENV WORLDDB_SERVE_HOST=0.0.0.0 WORLDDB_SERVE_TOKENS=/data/tokens.jsonl
EXPOSE 7411
ENTRYPOINT ["worlddb"]
CMD ["serve", "/data/memory.wdb"]
