# From the root of the checkout:
#   docker build -f cluster/kubernetes/Dockerfile -t YOUR_REGISTRY/streamreg .
# Match the Python version of the machine that submits fits.
FROM python:3.11-slim
COPY pyproject.toml README.md LICENSE /src/
COPY streamreg /src/streamreg
RUN pip install --no-cache-dir "/src[s3]" && useradd --uid 1000 --create-home streamreg
USER 1000
WORKDIR /home/streamreg
