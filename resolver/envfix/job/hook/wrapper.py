"""Lets the hook act around a call of a function of the standard library."""

import contextlib
import sys
from types import ModuleType
from typing import Any, Callable


class Wrapper:
    """Takes a function's place in its module, if that has one of this name.

    `before` gets the caller's frame and the arguments. It is no function itself, because one of
    those would become a method in a class.
    """

    def __init__(
        self,
        module: ModuleType,
        name: str,
        before: Callable[..., None],
        after: Callable[[], None] = lambda: None,
    ) -> None:
        self.__wrapped__: Any = getattr(module, name, None)
        self._before, self._after = before, after
        self.__name__ = self.__qualname__ = name
        self.__module__, self.__doc__ = module.__name__, self.__wrapped__.__doc__
        if self.__wrapped__:
            setattr(module, name, self)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        with contextlib.suppress(Exception):
            self._before(sys._getframe().f_back, *arguments)
        try:
            return self.__wrapped__(*arguments, **keywords)
        except BaseException as error:
            # Without this frame, which Python 3.11 and later then leave out.
            error.__traceback__ = error.__traceback__.tb_next if error.__traceback__ else None
            raise
        finally:
            self._after()

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> str:
        return self.__name__
