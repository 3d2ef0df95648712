# Any image with Python 3.11 or 3.12 and its venv module. torch's wheels bring their own CUDA.
ARG BASE_IMAGE=python:3.11-slim-bookworm
# For the bootleg target only.
ARG MICROMAMBA_IMAGE=mambaorg/micromamba:2

FROM ${BASE_IMAGE} AS dependencies
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /build
RUN python3 -m venv /opt/venv
COPY constraints.txt ./
# cpu, cuda (13) or cuda126
ARG VARIANT=cpu
ARG TORCH_CPU_INDEX=https://download.pytorch.org/whl/cpu
ARG TORCH_CUDA126_INDEX=https://download.pytorch.org/whl/cu126
RUN case "$VARIANT" in \
      cpu) /opt/venv/bin/pip install -c constraints.txt --no-deps --index-url "$TORCH_CPU_INDEX" torch ;; \
      cuda) /opt/venv/bin/pip install -c constraints.txt torch ;; \
      cuda126) /opt/venv/bin/pip install --index-url "$TORCH_CUDA126_INDEX" "$(grep -o '^torch==[^ ]*' constraints.txt)" \
        && sed -i '/^nvidia-\|^cuda-\|^triton/d' constraints.txt ;; \
      *) echo "VARIANT should be cpu, cuda or cuda126" >&2; exit 1 ;; \
    esac
COPY pyproject.toml ./
RUN python3 -c 'import tomllib; p = tomllib.load(open("pyproject.toml", "rb"))["project"]; print(*p["dependencies"], *p["optional-dependencies"]["image"], sep="\n")' > requirements.txt \
    && /opt/venv/bin/pip install -c constraints.txt -r requirements.txt

FROM dependencies AS package
# Only this stage needs a compiler, for the CPU kernels.
RUN command -v c++ || { apt-get update && apt-get install --yes --no-install-recommends g++; }
COPY kernels kernels
COPY README.md ./
COPY models/default models/default
COPY server server
RUN /opt/venv/bin/pip install --no-deps --root /package . && find /package -name "_kernels*.so" | grep .
RUN ln -s seqserve-genienlp /package/opt/venv/bin/genienlp
COPY --chmod=755 docker/entrypoint /package/opt/venv/bin/

FROM ${BASE_IMAGE} AS server
ARG VARIANT=cpu
# Triton builds its launchers with a C compiler when a worker starts.
RUN [ "$VARIANT" = cpu ] || { apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*; }
COPY --from=dependencies /opt/venv /opt/venv
# The one place that is written to. Any user may, since some clusters choose the user themselves.
RUN install -d -m 1777 /cache
COPY --from=package /package/opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH SEQSERVE_HOST=:: \
    HOME=/cache TMPDIR=/cache HF_HOME=/cache/huggingface TRITON_CACHE_DIR=/cache/triton USER=seqserve
# GKE mounts the driver here, and tells no library of it.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib
USER 10001:10001
EXPOSE 8080 8081
ENTRYPOINT ["dumb-init", "--single-child", "--", "entrypoint"]

FROM ${MICROMAMBA_IMAGE} AS micromamba

FROM ${BASE_IMAGE} AS bootleg-env
COPY --from=micromamba /bin/micromamba /usr/local/bin/
COPY docker/bootleg-env /tmp/
RUN sh /tmp/bootleg-env /opt/bootleg

# The server, and an interpreter for the bootleg-package annotator.
FROM server AS bootleg
COPY --from=bootleg-env /opt/bootleg /opt/bootleg
ENV SEQSERVE_BOOTLEG_PYTHON=/opt/bootleg/bin/python

# The server, and Ray for `predict --ray`. KubeRay's probes call wget.
FROM server AS ray
USER root
COPY constraints.txt /tmp/
RUN apt-get update && apt-get install --yes --no-install-recommends wget && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir -c /tmp/constraints.txt 'ray[data,default]' \
    && echo 'export PATH=/opt/venv/bin:$PATH' > /etc/profile.d/seqserve.sh
USER 10001:10001

# Last, so that it is the default target.
FROM server
