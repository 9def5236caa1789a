FROM python:3.11-slim

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

# "extras" has Zarr, NetCDF, Parquet, S3, Dask, OpenTelemetry and plots. "serve" leaves them out.
ARG REQUIREMENTS=extras
WORKDIR /src
COPY requirements/${REQUIREMENTS}.txt requirements.txt
RUN pip install --requirement requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY clients/python/src clients/python/src
COPY service service
RUN pip install --no-deps . && pip check

# A new volume that is mounted on /store or /scratch takes that folder's owner.
RUN useradd --uid 10001 --create-home opserve && install --directory --owner opserve /store /scratch
USER 10001
WORKDIR /home/opserve

# On this address it starts only with OPSERVE_API_KEY, or with OPSERVE_NO_AUTH=true.
ENV OPSERVE_HOST=0.0.0.0 OPSERVE_PORT=8000
EXPOSE 8000
# The check reads the variables, so set the port and the certificate by those and not by flags.
HEALTHCHECK --interval=10s --timeout=5s --start-period=20s \
  CMD ["python", "-c", "import httpx, os; scheme = 'https' if os.getenv('OPSERVE_SSL_CERTFILE') else 'http'; httpx.get(f'{scheme}://127.0.0.1:{os.environ[\"OPSERVE_PORT\"]}/health/ready', verify=False, trust_env=False).raise_for_status()"]
CMD ["opserve", "serve"]
