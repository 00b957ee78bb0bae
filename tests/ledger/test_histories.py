import pytest
from histories import Database, History

WARM_FORK_MET_MIDWAY, FORK_BEFORE_ITS_SOURCE = 567, 773
QUICK = [range(0, 20), range(20, 40), [WARM_FORK_MET_MIDWAY, FORK_BEFORE_ITS_SOURCE]]


@pytest.mark.parametrize("seeds", [*QUICK, pytest.param(range(40, 2000), marks=pytest.mark.release)])
def test_a_random_history_is_charged_its_bill(engine, tmp_path, seeds):
    database = Database(engine)
    for seed in seeds:
        home = tmp_path / str(seed)
        home.mkdir()
        history = History(database, home, seed)
        history.play()
        if history.broken:
            history.show()
        assert (seed, history.broken) == (seed, {})
