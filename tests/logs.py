"""A list in which a test's function can record its calls, though a problem copies the function."""


class Log(list):
    def __reduce_ex__(self, protocol):
        raise TypeError("A log cannot be copied, so copies of a function share it.")
