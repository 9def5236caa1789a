import pkgutil
from importlib import import_module

from service.storage import formats
from service.storage.formats.registry import every_format


def test_every_module_with_a_format_is_registered():
    modules = [import_module(each.name) for each in pkgutil.iter_modules(formats.__path__, f"{formats.__name__}.")]
    assert every_format() == [module.FORMAT for module in modules if hasattr(module, "FORMAT")]
