"""Where the command line starts."""

from giveortake._cli.app import app


def main() -> None:
    # On Windows, Typer would expand even a quoted glob into several arguments.
    app(prog_name="giveortake", windows_expand_args=False)


if __name__ == "__main__":
    main()
