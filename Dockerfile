FROM python:3.14-slim

# --build-arg EXTRAS=msk adds the signer for Amazon MSK.
ARG EXTRAS=""
COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source${EXTRAS:+[$EXTRAS]}" && rm -r /source

# A new named volume takes its owner from the directory that it is mounted on.
RUN useradd --uid 10001 --create-home ripplecast && install -d -o ripplecast /data /snapshots /logs
USER 10001
WORKDIR /data
# Numba needs a writable cache directory, also where the root file system is read-only.
ENV PYTHONUNBUFFERED=1 NUMBA_CACHE_DIR=/tmp/numba
CMD ["ripplecast", "worker"]
