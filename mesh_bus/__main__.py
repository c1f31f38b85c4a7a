"""The entry point. A command lives for a fifth of a second, most of it imports, so those are what it saves on."""

import gc
import os


def main() -> None:
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # or it reads every installed package's metadata
    from mesh_bus.cli import main as cli

    try:
        cli.main()
    finally:
        gc.freeze()  # nor is there any need to look for garbage on the way out


if __name__ == "__main__":
    main()
