"""From a row's name to its plugin, in versions that stand side by side.

An ordinary start imports installed plugins as Python would. The versioned loader, which is `table` and all that
it imports, is itself imported only for a plugin named by path, or under `watch`.

    names                                    what a row's name stands for
    entry_points, metadata, stevedore_driver what is installed
    roots, imports, outline, actions         where a plugin's modules are, and what their source says
    versions, unit, importlib_bootstrap      running several versions of a module under its real name
    table, changes                           which versions are current, and which a save outdates
    neighbours, registries, restarts, fixed  what must be reloaded together, and what cannot be reloaded
    loggers                                  what an import did to logging, for a refusal to take back
    data_files, templates, workers, saving   files that code reads, `multiprocessing`, and half-saved files
"""

from .code import Code

__all__ = ["Code"]
