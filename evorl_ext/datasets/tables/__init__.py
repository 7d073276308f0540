"""One reader for CSV, Excel, Parquet, Arrow and DataFrames. Start at `read.py`.

A source is opened as a `Table`, and its cells become `Columns`. Those are then taken either for whole episodes
(`episodes.py`) or for a plant's log (`plant.py`). It imports pandas, which is slow, so import it when it is needed.
"""
