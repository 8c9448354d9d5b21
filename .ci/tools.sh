# Installs the servers, a browser, the examples' toolchains and uv on Debian or Ubuntu, and makes a test that lacks one fail.
# Source it in bash, from the top of the repository.
packages=(chromium git postgresql redis-sentinel redis-server wrk)
command -v npm >/dev/null || packages+=(npm)
command -v go >/dev/null || packages+=(golang-go)
command -v javac >/dev/null || packages+=(default-jdk-headless)
command -v mvn >/dev/null || packages+=(maven)
if ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
  sudo=$([ "$(id -u)" = 0 ] || echo sudo)
  $sudo apt-get update -qq
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
fi

# The README's route for a Python whose pip refuses to install.
tools=$(mktemp -d)
trap 'rm -rf "$tools"' EXIT
python3 -m venv "$tools"
"$tools/bin/pip" install --quiet uv
export PATH="$tools/bin:$PATH"
export STAMPEDE_REQUIRE_SERVERS=1

# Debian's Go is too old for the example. Go's own toolchains are published as modules, which it can download.
if ! go -C examples/go list -m >/dev/null 2>&1; then
  toolchain=golang.org/toolchain@v0.0.1-go1.26.8.linux-$(go env GOARCH)
  (cd "$tools" && GOMODCACHE="$tools" go mod download -modcacherw "$toolchain")
  chmod -R +x "$tools/$toolchain"/{bin,pkg/tool}
  export PATH="$tools/$toolchain/bin:$PATH"
fi
