import importlib.util
import unittest

# Tempest finds this plugin wherever the package is installed. A failed import would stop it
# from running any test at all.
if not importlib.util.find_spec("watcher_tempest_plugin"):
    raise unittest.SkipTest("watcher-tempest-plugin is not installed")
