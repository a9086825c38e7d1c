# Runs the scenarios that both engines pass on Microsoft's own SQL Server images.
name: SQL Server

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  scenarios:
    runs-on: ubuntu-22.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        version: ["2017", "2019", "2022", "2025"]
    services:
      sqlserver:
        image: mcr.microsoft.com/mssql/server:${{ matrix.version }}-latest
        env:
          ACCEPT_EULA: "Y"
          MSSQL_AGENT_ENABLED: "true"
          MSSQL_SA_PASSWORD: Throw-away-1 # The server lives only as long as the job.
        ports: ["1433:1433"]
        # Ready means that Agent has connected too.
        options: >-
          --health-cmd "$(ls /opt/mssql-tools*/bin/sqlcmd | tail -1) -C -b -U sa -P Throw-away-1
          -Q \"IF NOT EXISTS (SELECT 1 FROM sys.dm_exec_sessions WHERE program_name LIKE 'SQLAgent%') THROW 50000, 'starting', 1\""
          --health-interval 5s --health-retries 40
    env:
      WAKELINE_TEST_SQLSERVER_URL: sqlserver://sa:Throw-away-1@127.0.0.1:1433?TrustServerCertificate=true
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install stable --profile minimal
      # One at a time, since the scenarios share the server's Agent and msdb.
      - run: "cargo test --locked -p wakeline --test e2e -- --test-threads 1 sqlserver::"
