# Sourced by the other scripts: where Rust, Go and the prebuilt RocksDB are.

# The version that the rocksdb crate bundles. Change the two together.
rocksdb_version=11.8.1
rocksdb_prefix=${XDG_CACHE_HOME:-$HOME/.cache}/geminga/rocksdb-$rocksdb_version

# micromamba writes this record after the package's files, so an interrupted install does not count.
has_prebuilt_rocksdb() {
  compgen -G "$rocksdb_prefix/conda-meta/rocksdb-$rocksdb_version-*.json" >/dev/null
}

# tests/rig/s3.py looks for MinIO here.
s3_prefix=${XDG_CACHE_HOME:-$HOME/.cache}/geminga/s3

# Where scripts/setup puts Go, if the system has none that will do.
go_prefix=${XDG_CACHE_HOME:-$HOME/.cache}/geminga/go
[[ -x $go_prefix/bin/go ]] && PATH=$go_prefix/bin:$PATH

# rustup has just been installed, and the shell has not been started again.
command -v cargo >/dev/null || PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
