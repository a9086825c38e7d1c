# A real browser for the dashboard, and Prometheus's own judge of the metrics and alert rules.
has chromium || has chromium-browser || has google-chrome || [ -n "${WAKELINE_BROWSER:-}" ] ||
    system_install chromium || die "install Chromium, or name a browser like it in WAKELINE_BROWSER"
python_install playwright

# Installing Debian's package would start a server, so it is only unpacked.
unpack_promtool() (
    has apt-get && mkdir -p "$WAKELINE_TOOLS/prometheus" && cd "$WAKELINE_TOOLS/prometheus" || exit
    as_root apt-get update -qq
    { apt-get download -qq promtool || apt-get download -qq prometheus; } 2>/dev/null && dpkg -x ./*.deb . && rm ./*.deb
)
export PATH=$PATH:$WAKELINE_TOOLS/prometheus/usr/bin
has promtool || unpack_promtool || system_install prometheus || die "install promtool, and run this again"
