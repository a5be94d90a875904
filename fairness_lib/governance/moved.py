def loosely(decide):  # MOVED
    def either(*given, **options):  # MOVED
        from fairness_lib.governance.approvals import Act  # MOVED

        if isinstance(given[-1], str):  # MOVED
            own = {name: options.pop(name, None) for name in ("key", "sign_in", "seen")}  # MOVED
            given = (*given[:-2], Act(*given[-2:], **own))  # MOVED
        return decide(*given, **options)  # MOVED

    return either  # MOVED
