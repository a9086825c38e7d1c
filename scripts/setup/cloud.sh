# The servers and independent clients that the cloud sinks and checkpoint stores are tested against.
conda_install rabbitmq rabbitmq-server=4.2 || die "install micromamba, which fetches RabbitMQ 4, and run this again"
conda_install minio minio-server || die "install micromamba, which fetches MinIO, and run this again"
has kcat || system_install kcat || die "install kcat, and run this again"
has openssl || system_install openssl || die "install the openssl program, and run this again"
/usr/bin/python3 -c 'import proton' 2>/dev/null || system_install python3-qpid-proton ||
    die "install Qpid Proton for /usr/bin/python3, and run this again"

if ! has npm; then
    conda_install node nodejs=20 || die "install Node.js 20 or later, and run this again"
    export PATH=$WAKELINE_TOOLS/node/bin:$PATH
fi
if [ ! -e "$WAKELINE_TOOLS/azure/node_modules/.package-lock.json" ]; then
    say "installing Azurite and a Cosmos DB imitation in $WAKELINE_TOOLS/azure"
    npm install --prefix "$WAKELINE_TOOLS/azure" --ignore-scripts --no-audit --no-fund --no-update-notifier \
        --loglevel error azurite@3.35.0 @vercel/cosmosdb-server@1.0.1 >/dev/null
fi
