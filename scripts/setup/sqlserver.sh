# Microsoft's own driver, which must read the same values from the stand-in as Wakeline does.
python_install mssql-python
python3 -c 'import ctypes; [ctypes.CDLL(name) for name in ("libltdl.so.7", "libgssapi_krb5.so.2")]' 2>/dev/null ||
    [ "$(uname)" != Linux ] || system_install "libltdl7 libgssapi-krb5-2" "libtool-ltdl krb5-libs"

# The stand-in writes each statement that it gets from Wakeline here, for scripts/check/tsql.
export WAKELINE_STANDIN_RECORD=$PWD/target/tsql
rm -rf "$WAKELINE_STANDIN_RECORD"
mkdir -p "$WAKELINE_STANDIN_RECORD"
