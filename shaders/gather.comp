{# Border fill, resizing and indexing: on each `tabled` axis a table says which input an output reads.

   An entry is (coordinate, weight); coordinate -1 reads `fill`. If `weighted`, an output sums `taps` entries. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"

void work(int item) {
    {{ m.unravel("item", "grid", names("c", range(outer)) + ["first"]) }}
    % for i in range(texels)
    % for h in range(width)
    {{ type }} sum{{ i }}_{{ h }} = {{ type }}(0);
    % endfor
    % endfor

    for (int tap = 0; tap < {{ "taps" if weighted else 1 }}; tap++) {
        bool inside = true;
        float weight = 1.0;
        % for a in range(outer)
        % if a in tabled
        ivec4 entry{{ a }} = table_texel(table_base + table_start{{ a }} + c{{ a }} * taps + tap);
        inside = inside && entry{{ a }}.x >= 0;
        weight *= intBitsToFloat(entry{{ a }}.y);
        int i{{ a }} = max(entry{{ a }}.x, 0);
        % else
        int i{{ a }} = c{{ a }};
        % endif
        % endfor
        % for i in range(texels)
        % call(h) m.each_part(width)
        {
            {{ type }} value = source({{ m.leading("i", outer) }}min(first + {{ i }} * texel_gap, LAST_UNIT));
            value = inside ? value : {{ type }}(fill);
            % if weighted
            sum{{ i }}_{{ h }} += weight == 0.0 ? ZERO : weight * value;
            % else
            sum{{ i }}_{{ h }} = value;
            % endif
        }
        % endcall
        % endfor
    }

    % call(i, h) m.each_texel(texels, width)
    finish(valid, {{ m.leading("c", outer) }}t, sum{{ i }}_{{ h }});
    % endcall
}
