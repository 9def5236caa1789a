# Any Debian image with Python 3.11 or later as `python`, and its venv module.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/opserve/bin:$PATH
RUN apt-get update && apt-get install --yes --no-install-recommends binutils

# "extras" has every extra. "serve" has only the compiled kernels.
ARG REQUIREMENTS=extras
WORKDIR /src
COPY requirements/${REQUIREMENTS}.txt requirements.txt
RUN python -m venv /opt/opserve && pip install --requirement requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY clients/python/src clients/python/src
COPY service service
RUN pip install --no-deps . && pip check && pip uninstall --yes pip setuptools

# A quarter of what was installed is tests, headers and debugging symbols.
RUN cd /opt/opserve/lib/*/site-packages && rm -rf */tests */include \
  && find . -regextype egrep -regex './(hdf5plugin|ml_dtypes|numcodecs|uvloop|zstandard)/.*\.so' -exec strip --strip-debug {} +

FROM ${BASE}
COPY --from=build /opt/opserve /opt/opserve
ENV PATH=/opt/opserve/bin:$PATH

# A new volume that is mounted on /store or /scratch takes that folder's owner.
RUN useradd --uid 10001 --create-home opserve && install --directory --owner opserve /store /scratch
USER 10001
WORKDIR /home/opserve

# A container on a CPU like the builder's then starts with its kernels compiled.
RUN python -c "import service.kernels.compiled"

# On this address it starts only with OPSERVE_API_KEY, or with OPSERVE_NO_AUTH=true.
ENV OPSERVE_HOST=0.0.0.0 OPSERVE_PORT=8000
EXPOSE 8000
# The check reads the variables, so set the port and the certificate by those and not by flags.
HEALTHCHECK --interval=10s --timeout=5s --start-period=180s \
  CMD ["python", "-c", "import httpx, os; scheme = 'https' if os.getenv('OPSERVE_SSL_CERTFILE') else 'http'; httpx.get(f'{scheme}://127.0.0.1:{os.environ[\"OPSERVE_PORT\"]}/health/ready', verify=False, trust_env=False).raise_for_status()"]
CMD ["opserve", "serve"]
