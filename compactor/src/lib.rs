//! Turns the WAL and old ledgers into Parquet, and commits tables.
