# Hands a report to Python. Its three long lists become dicts one entry at a time, as they are read. All at once they
# would take more memory than the profile does, and keep the GIL from the program meanwhile.

@cython.final
@cython.internal
cdef class Groups:
    cdef vector[GroupReport] entries

    def __len__(self):
        return self.entries.size()

    def __getitem__(self, size_t index):
        return self.entries.at(index)


@cython.final
@cython.internal
cdef class Paths:
    cdef vector[PathReport] entries

    def __len__(self):
        return self.entries.size()

    def __getitem__(self, size_t index):
        return self.entries.at(index)


@cython.final
@cython.internal
cdef class Lines:
    cdef vector[LineReport] entries
    cdef vector[vector[int]] ids  # by function

    def of_function(self, size_t function):
        """By their ids."""
        return {at: self.entries[at] for at in self.ids[function]} if function < self.ids.size() else {}

    def functions_with_figures(self, line_ids):
        """Those that saw an allocator event, or have one of these lines."""
        found = {self.entries[at].function for at in range(self.entries.size()) if self.entries[at].usage.size()}
        return found | {self.entries.at(at).function for at in line_ids}


cdef Groups taken_groups(MomentReport& moment):
    cdef Groups groups = Groups()
    groups.entries.swap(moment.groups)
    return groups


cdef dict handed_over(Report& report, size_t function_count):
    cdef Lines lines = Lines()
    cdef Paths paths = Paths()
    cdef size_t index
    lines.entries.swap(report.lines)
    paths.entries.swap(report.paths)
    lines.ids.resize(function_count)
    for index in range(lines.entries.size()):
        lines.ids.at(lines.entries[index].function).push_back(index)
    groups = [
        (taken_groups(report.devices[index].at_peak), taken_groups(report.devices[index].at_failure))
        for index in range(report.devices.size())
    ]
    cdef dict converted = report
    converted["lines"], converted["paths"] = lines, paths
    for device, (at_peak, at_failure) in zip(converted["devices"], groups):
        device["at_peak"]["groups"], device["at_failure"]["groups"] = at_peak, at_failure
    return converted
