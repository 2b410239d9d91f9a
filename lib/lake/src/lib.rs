//! Parquet, Iceberg and Delta.
