# From the top of the project: docker build -f deploy/Dockerfile -t streamhmm .

FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/streamhmm \
 && /opt/streamhmm/bin/pip install --no-cache-dir -c /source/constraints.txt "/source[cluster]"

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --home-dir /var/lib/streamhmm streamhmm \
 && install -d -m 0700 -o streamhmm -g streamhmm /var/lib/streamhmm /var/cache/streamhmm
COPY --from=build /opt/streamhmm /opt/streamhmm

# Beyond loopback the page stays off until STREAMHMM_SERVICE__HTTP_TOKEN is set.
ENV PATH=/opt/streamhmm/bin:$PATH \
    STREAMHMM_SERVICE__STATE_DIR=/var/lib/streamhmm \
    STREAMHMM_SERVICE__HTTP=0.0.0.0:9108 \
    NUMBA_CACHE_DIR=/var/cache/streamhmm
USER 10001:10001
VOLUME ["/var/lib/streamhmm", "/var/cache/streamhmm"]
EXPOSE 9108

# The first start compiles kernels for this processor.
HEALTHCHECK --interval=30s --timeout=10s --start-period=3m \
    CMD ["python", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['STREAMHMM_SERVICE__HTTP'].rpartition(':')[2])); c.request('GET', '/healthz'); sys.exit(c.getresponse().status != 200)"]

ENTRYPOINT ["streamhmm"]
CMD ["run", "/etc/streamhmm/service.toml"]
