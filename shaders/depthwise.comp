{# Depthwise convolution and pooling: a window over each channel alone.

   An invocation makes a tile of `block` outputs for one unit of channels. Along the axes that the tile covers, window and
   stride are compiled in, so that each input is loaded once for all the outputs and taps that `reads` lists for
   it: a 3x3 window at stride 1 and at stride 2 are different programs. The `looped` axes take any window. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"

void work(int item) {
    {{ m.unravel("item", "grid", names("b", range(outer)) + ["t"]) }}
    % for a in range(outer)
    int c{{ a }} = b{{ a }} * {{ block[a] }};
    % endfor
    % if multiplied
    // Output channel k reads input channel k / multiplier. All four lie in one texel.
    ivec4 lane = min(4 * t + LANES, y_last) / multiplier;
    int x_start = x_base + (lane.x >> 2);
    bvec4 odd = bvec4(lane & 1), upper = bvec4(lane & 2);
    % else
    int x_start = x_base + t;
    % endif
    % for output in outputs
    % for h in range(width)
    {{ type }} total{{ h }}{{ output | tag }} = {{ type }}(identity);
    % endfor
    % endfor

    for (int tap = 0; tap < {{ "taps" if looped else 1 }}; tap++) {
        {{ m.unravel("tap", "window", names("k", looped)) }}
        % for a in range(outer)
        % for offset in offsets[a]
        {{ m.locate(a ~ "_" ~ offset, a, "c%d * stride%d - before%d + %s" % (a, a, a, "k%d * dilation%d" % (a, a) if a in looped else offset)) }}
        % endfor
        % endfor
        % if weighted
        % for tap in unrolled_taps
        % call(h) m.each_part(width)
        {{ type }} w{{ h }}{{ tap | tag }} = w_texel(w_base + t{{ m.steps("w", "k", looped) }}
            {%- for k in tap %}{% if k %} + {{ k }} * w_step{{ loop.index0 }}{% endif %}{% endfor %});
        % endcall
        % endfor
        % endif

        {{ type }} value;
        % for position, uses in reads
        % call(h) m.each_part(width)
        value = x_texel(x_start{% for offset in position %} + at_{{ loop.index0 }}_{{ offset }}{% endfor %});
        % if multiplied
        value = mix(mix(value.xxxx, value.yyyy, odd), mix(value.zzzz, value.wwww, odd), upper);
        % endif
        % if padded
        value = {% for a in padded %}{{ " && " if not loop.first }}in_{{ a }}_{{ position[a] }}{% endfor %} ? value : {{ type }}(identity);
        % endif
        % for output, tap in uses
        % if weighted
        total{{ h }}{{ output | tag }} += value * w{{ h }}{{ tap | tag }};
        % else
        total{{ h }}{{ output | tag }} = op_{{ combine }}(total{{ h }}{{ output | tag }}, value);
        % endif
        % endfor
        % endcall
        % endfor
    }

    % for output in outputs
    % call(h) m.each_part(width)
    finish(true{% for o in output %}{% if o %} && c{{ loop.index0 }} + {{ o }} < y_size{{ loop.index0 }}{% endif %}{% endfor %},
        {% for o in output %}min(c{{ loop.index0 }} + {{ o }}, y_size{{ loop.index0 }} - 1), {% endfor %}t, total{{ h }}{{ output | tag }});
    % endcall
    % endfor
}
