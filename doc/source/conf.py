import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "_ext"))

project = "watcher-preemptible"
extensions = ["from_code"]
html_theme = "alabaster"
html_show_copyright = False
highlight_language = "console"
