import pytest
from exchanges import Player


@pytest.fixture
def api():
    player = Player()
    yield player
    player.close()
