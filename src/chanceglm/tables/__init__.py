"""Users' tables: CSV, TSV, xlsx and Parquet files, read without guessing and written without loss."""
