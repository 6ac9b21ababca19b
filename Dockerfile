# Any base with Python 3.11 or later, as python3, and its venv module.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
RUN python3 -m venv /opt/tenantlane
COPY requirements.txt /src/
RUN /opt/tenantlane/bin/pip install --no-cache-dir --no-deps --requirement /src/requirements.txt
COPY pyproject.toml README.md LICENSE /src/
COPY operator /src/operator
RUN /opt/tenantlane/bin/pip install --no-cache-dir --no-deps /src \
 && /opt/tenantlane/bin/pip check \
 && /opt/tenantlane/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
COPY --from=build /opt/tenantlane /opt/tenantlane
ENV PATH=/opt/tenantlane/bin:/usr/local/bin:/usr/bin:/bin PYTHONDONTWRITEBYTECODE=1
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["tenantlane"]
CMD ["run", "--listen=:8080"]
