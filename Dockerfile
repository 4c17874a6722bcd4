FROM python:3.13-slim AS build
RUN pip install --no-cache-dir uv==0.13.15
ENV UV_PROJECT_ENVIRONMENT=/opt/detector UV_PYTHON_DOWNLOADS=never UV_NO_CACHE=1
WORKDIR /src

# The dependencies come first, so that their layer outlives a change to the code.
COPY pyproject.toml uv.lock ./
RUN uv sync --locked --no-dev --all-extras --no-install-project
COPY LICENSE README.md ./
COPY rules rules
COPY detector detector
RUN uv sync --locked --no-dev --all-extras --no-editable

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --create-home detector \
    && install --directory --owner detector --group detector /var/lib/detector
COPY --from=build /opt/detector /opt/detector
ENV PATH=/opt/detector/bin:$PATH DETECTOR_CONFIG=/etc/detector/config.yaml
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
# The config must say `listen: 0.0.0.0:9743` and `store: sqlite:////var/lib/detector/detector.db`.
WORKDIR /var/lib/detector
VOLUME /var/lib/detector
EXPOSE 9743
HEALTHCHECK CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1:9743'); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["detector"]
CMD ["run"]
