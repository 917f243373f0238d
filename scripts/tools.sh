# shellcheck shell=bash
# Installs what the tests need into a cache folder, and puts it on PATH. Sourced from the repository's root.
# Each `install_*` returns at once if its tool is there, and only Alertmanager's needs root.

cache=${TOKENWEIR_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tokenweir-test}
mkdir -p "$cache/bin"
export PATH="$cache/venv/bin:$cache/bin:$PATH:/usr/sbin"
export TOKENWEIR_TEST_MODEL=$cache/smollm2-q8.gguf
export TOKENWEIR_TEST_EMBEDDER=$cache/all-MiniLM-L6-v2
export TOKENWEIR_TEST_FAKETIME=$cache/libfaketimeMT.so.1

# Unpacks a Debian package, and what it needs that the system lacks, into $cache/debian/PACKAGE.
unpack_debian() {
    local root=$cache/debian/$1 deb
    local apt=(apt-get -qq -o "Dir::State::Lists=$cache/debian/lists" -o "Dir::Cache=$root/apt" -o Debug::NoLocking=1)
    mkdir -p "$cache/debian/lists/partial" "$root/apt/archives/partial"
    local download=("${apt[@]}" install --yes --reinstall --download-only --no-install-recommends "$1")
    "${download[@]}" 2>/dev/null || { "${apt[@]}" update && "${download[@]}"; } || return
    for deb in "$root"/apt/archives/*.deb; do
        dpkg-deb --extract "$deb" "$root" || return
    done
    rm -r "$root/apt"
}

install_uv() {
    command -v uv >/dev/null && return
    local pip=(-m pip)
    # Debian's own Python comes without pip.
    if ! python3 -m pip --version >/dev/null; then
        unpack_debian python3-pip-whl || return
        pip=("$cache"/debian/python3-pip-whl/usr/share/python-wheels/pip-*.whl)
        pip[0]+=/pip
    fi
    python3 "${pip[@]}" install --quiet --upgrade --target "$cache/uv" uv==0.13.15 &&
        ln -sf "$cache/uv/bin/uv" "$cache/bin"
}

# Uses uv, which is much quicker than pip, with pip's index. Usage: install_into ENVIRONMENT ARGUMENT...
install_into() {
    local index=${PIP_INDEX_URL:-$(python3 -m pip config get global.index-url 2>/dev/null)}
    install_uv || return
    [ -x "$1/bin/python" ] || uv venv --quiet --clear --python python3 "$1" || return
    uv pip install --quiet --python "$1" ${index:+--default-index "$index"} "${@:2}"
}

install_python_packages() {
    cmp -s tests/requirements.txt "$cache/venv/requirements.txt" && return
    install_into "$cache/venv" -r tests/requirements.txt && cp tests/requirements.txt "$cache/venv/requirements.txt"
}

# ClickHouse's engine, without the pandas and pyarrow that it asks for and the tests do not use.
install_chdb() {
    install_into "$cache/venv" --no-deps chdb-core==26.11.1
}

# Gives a program from PyPI an environment of its own. Usage: install_python_program PROGRAM REQUIREMENT
install_python_program() {
    command -v "$1" >/dev/null && return
    install_into "$cache/programs/$1" "$2" && ln -sf "$cache/programs/$1/bin/$1" "$cache/bin"
}

install_litellm() {
    install_python_program litellm 'litellm[proxy]==1.108.22'
}

# For compare_proxies.py. Usage: install_peer PROGRAM
install_peer() {
    case $1 in
    vllm-router) install_python_program "$1" vllm-router==0.1.17 ;;
    smg) install_python_program "$1" smg==1.13.0 ;;
    *) install_debian "$1" "usr/sbin/$1" ;;
    esac
}

# Usage: install_debian PACKAGE PATH_IN_IT
install_debian() {
    local program=${2##*/} root=$cache/debian/$1
    command -v "$program" >/dev/null && return
    [ -x "$root/$2" ] && [ ! -d "$root/apt" ] || unpack_debian "$1" || return
    [ -x "$root/$2" ] || return
    local triplet
    triplet=$(uname -m)-linux-gnu
    printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' \
        "$root/usr/lib/$triplet:$root/lib/$triplet" "$root/$2" >"$cache/bin/$program"
    chmod +x "$cache/bin/$program"
}

install_prometheus() {
    install_debian prometheus usr/bin/prometheus && install_debian prometheus usr/bin/promtool
}

# Debian's build reads its templates from a fixed folder of the system, and will not start without them.
install_alertmanager() {
    local templates=/usr/share/prometheus/alertmanager
    install_debian prometheus-alertmanager usr/bin/prometheus-alertmanager || return
    [ -f "$templates/default.tmpl" ] && return
    install -D -m 644 -t "$templates" "$cache/debian/prometheus-alertmanager$templates"/*.tmpl && return
    echo "Without root, have the package prometheus-alertmanager installed on the system." >&2
    return 1
}

install_faketime() {
    [ -f "$TOKENWEIR_TEST_FAKETIME" ] && return
    unpack_debian libfaketime &&
        cp "$cache"/debian/libfaketime/usr/lib/*/faketime/libfaketimeMT.so.1 "$TOKENWEIR_TEST_FAKETIME"
}

install_llama_cpp() {
    command -v llama-server >/dev/null && return
    if ! command -v micromamba >/dev/null; then
        echo "Put llama.cpp's llama-server and llama-quantize on PATH, or micromamba to install them." >&2
        return 1
    fi
    MAMBA_ROOT_PREFIX=$cache/mamba micromamba create --yes --quiet --prefix "$cache/llama.cpp" \
        --override-channels --channel conda-forge 'llama.cpp=9222=cpu*' &&
        ln -sf "$cache"/llama.cpp/bin/llama-{quantize,server} "$cache/bin"
}

# The OpenAI SDK needs Node 22.
install_node() {
    node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' && return
    MAMBA_ROOT_PREFIX=$cache/mamba micromamba create --yes --quiet --prefix "$cache/node" \
        --override-channels --channel conda-forge nodejs=22 &&
        ln -sf "$cache"/node/bin/{node,npm} "$cache/bin"
}

# Usage: install_node_packages FOLDER...
install_node_packages() {
    local folder
    for folder; do
        cmp -s "$folder/package-lock.json" "$folder/node_modules/installed-lock.json" && continue
        npm ci --prefix "$folder" --ignore-scripts --no-audit --no-fund &&
            cp "$folder/package-lock.json" "$folder/node_modules/installed-lock.json" || return
    done
}

# A browser also wants fonts and their config in the system's folders, so CI's root installs it there.
install_chromium() {
    command -v chromium >/dev/null && return
    if [ "${CI:-}" = true ] && ((EUID == 0)); then
        apt-get -qq update && apt-get -qq install --yes --no-install-recommends chromium
    else
        install_debian chromium usr/lib/chromium/chromium
    fi
}

install_model() {
    [ -f "$TOKENWEIR_TEST_MODEL" ] && return
    local work=$cache/model
    command -v llama-quantize >/dev/null &&
        python scripts/make_model.py "$work" "$work/f16.gguf" &&
        llama-quantize "$work/f16.gguf" "$work/q8.gguf" Q8_0 &&
        mv "$work/q8.gguf" "$TOKENWEIR_TEST_MODEL" &&
        rm -r "$work"
}
