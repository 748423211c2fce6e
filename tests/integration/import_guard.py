"""Run a command, and fail if any thread but the main one imports a module."""

import sys
import threading

from cfbench.cli import run_command

worker_imports = []


class ImportRecorder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if threading.current_thread() is not threading.main_thread():
            worker_imports.append(name)


sys.meta_path.insert(0, ImportRecorder)
status = run_command()
sys.exit(f"worker threads imported {worker_imports}" if worker_imports else status)
