from xops._fusion.dask import map_blocks

__all__ = ["map_blocks"]
