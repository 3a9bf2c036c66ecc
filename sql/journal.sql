-- `journal.<feed>`: the journal with its encoded columns spelled out.
SELECT
    {source_columns},
    _change_id,
    _op,
    _time,
    scd_decode(_sequence) AS _sequence,
    _unsent,
    scd_decode(_old_key) AS _old_key,
    _actor,
    concat_ws(':', _origin, _scd_line) AS _origin,
    _loaded_at
FROM stored
