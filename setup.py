"""Installs the start-up hook through which nnU-Net finds the trainers. The metadata is in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

HOOK = "nnunet_ext.discovery:register\n"


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel holds nothing from the build folder, only what lies in its install folder.
        root = Path(
            self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib
        )
        root.mkdir(parents=True, exist_ok=True)
        (root / "nnunet_ext.start").write_text(HOOK)


setup(cmdclass={"build_py": BuildWithHook})
