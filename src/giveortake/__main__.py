from giveortake._cli.app import app

app(prog_name="giveortake")
