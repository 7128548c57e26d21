# From the top of the repository: docker build -f deploy/Dockerfile -t nodemend:0.2.0 .
ARG PYTHON=python:3.12-slim

FROM ${PYTHON} AS build
COPY . /src
RUN python -m venv /opt/nodemend && /opt/nodemend/bin/pip install --no-cache-dir /src

FROM ${PYTHON}
COPY --from=build /opt/nodemend /opt/nodemend
ENV PATH=/opt/nodemend/bin:$PATH PYTHONUNBUFFERED=1 HOME=/tmp
USER 65532:65532
ENTRYPOINT ["nodemend"]
CMD ["--help"]
