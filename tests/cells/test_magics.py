import pytest


@pytest.mark.shared_kernel
async def test_a_notebooks_magics_work_in_any_session(rig, server):
    listing = await rig.run("%tools")
    assert "1 of 2 tools can be called." in listing.output, listing.error
    await rig.value("tools.s.f()")
    for _ in range(2):
        assert "The last cell: 1 of 50 calls used" in (await rig.run("%calls")).output
