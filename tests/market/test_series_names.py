import numpy as np
import pandas as pd
import pytest

from paperdesk import InputError
from paperdesk.market.point_in_time import as_known


@pytest.mark.parametrize(("name", "fix"), [("CSI50", "Did you mean 'CSI500'"), ("CSI500_open", "Add it to the table")])
def test_only_a_typo_of_a_series_gets_a_suggestion(name, fix):
    with pytest.raises(InputError, match=fix):
        as_known(pd.DataFrame({"series": ["CSI500"]}), name, np.arange(3))
