# One image for every service, on amd64 and arm64. Nothing in it is compiled for one CPU.
FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 VIRTUAL_ENV=/opt/hushgrid
WORKDIR /src
COPY requirements.txt ./
RUN uv venv "$VIRTUAL_ENV" && uv pip install --requirements requirements.txt
COPY . ./
RUN uv pip install --constraints requirements.txt ".[postgres]" && chmod -R a+rX deploy

FROM python:3.11-slim
COPY --from=build /opt/hushgrid /opt/hushgrid
COPY --from=build /src/deploy/compose /opt/compose
# A new volume takes its owner and mode from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --no-create-home hushgrid \
    && install -d -o hushgrid -g hushgrid -m 700 /site /site/aggregator /site/operator \
        /site/fleet /site/meter-1 /kernels /broker \
    && install -d -o hushgrid -g hushgrid -m 750 /database-login
ENV PATH=/opt/hushgrid/bin:$PATH NUMBA_CACHE_DIR=/kernels
USER 10001:10001
WORKDIR /site
# For a service run with `--listen 0.0.0.0:8000`. Python would cost a small container more.
HEALTHCHECK --interval=3s --timeout=10s --start-period=120s --retries=5 CMD ["bash", "-c", \
    "exec 3<>/dev/tcp/127.0.0.1/8000 && printf 'GET /health HTTP/1.0\\r\\n\\r\\n' >&3 && [[ $(cat <&3) == HTTP/1.?' 200'* ]]"]
ENTRYPOINT ["hushgrid"]
CMD ["--help"]
