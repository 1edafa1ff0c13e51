{# Global pooling with the one or two fully connected layers that follow it, as in squeeze-and-excite.

   A group takes one sample and a slice of the last layer's filters. It makes all of the earlier vectors itself, in
   shared memory: that repeats a little work, and saves the dispatches and barriers between.

   Each vector is made `columns` texels at a time, and the sum for each texel is split among `splits` invocations. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"

// The sum over the splits. Only the first `columns` invocations get it.
vec4 combine_threads(vec4 total, int thread, int columns) {
    for (int reach = {{ group // 2 }}; reach >= columns; reach >>= 1) {
        if (thread >= reach && thread < 2 * reach) partial[thread] = total;
        memoryBarrierShared();
        barrier();
        if (thread < reach) total += partial[thread + reach];
    }
    return total;
}

void work(int item) {
    {{ m.unravel("item", "grid", ["sample_", "slice"]) }}
    int thread = int(gl_LocalInvocationID.x);

    % for layer in range(layers)
    % set last = loop.last
    {
        int columns = 1 << log_columns{{ layer }}, splits = {{ group }} >> log_columns{{ layer }};
        int start = {{ "slice * columns" if last else 0 }}, stop = {{ "start + columns" if last else "texels%d" % layer }};
        for (int first = start; first < stop; first += columns) {
            int wanted = first + (thread & (columns - 1)), t = min(wanted, texels{{ layer }} - 1);
            vec4 total = ZERO;
            % if layer == 0
            for (int k_index = thread >> log_columns0; k_index < length0; k_index += {{ in_flight }} * splits) {
                % for i in range(in_flight)
                vec4 value{{ i }} = source(sample_, min(k_index + {{ i }} * splits, length0 - 1), t);
                % endfor
                total += value0{% for i in range(1, in_flight) %} + (k_index + {{ i }} * splits < length0 ? value{{ i }} : ZERO){% endfor %};
            }
            % else
            for (int k_index = thread >> log_columns{{ layer }}; k_index < texels{{ layer - 1 }}; k_index += {{ in_flight // 4 }} * splits) {
                % for i in range(in_flight // 4)
                int row{{ i }} = min(k_index + {{ i }} * splits, texels{{ layer - 1 }} - 1);
                vec4 sum{{ i }} = ZERO{% for lane in range(4) %} + vector{{ layer - 1 }}[row{{ i }}].{{ "xyzw"[lane] }}
                    * w{{ layer }}_texel(w{{ layer }}_base + (4 * row{{ i }} + {{ lane }}) * w{{ layer }}_step0 + t){% endfor %};
                total += k_index + {{ i }} * splits < texels{{ layer - 1 }} ? sum{{ i }} : ZERO;
                % endfor
            }
            % endif
            total = combine_threads(total, thread, columns);
            % if last
            finish(thread < columns && wanted == t, sample_, t, total);
            % else
            total = mix(ZERO, after{{ layer }}_(sample_, t, total), lessThan(4 * t + LANES, ivec4(channels{{ layer }})));
            if (thread < columns && wanted == t) vector{{ layer }}[t] = total;
            memoryBarrierShared();
            barrier();
            % endif
        }
    }
    % endfor
}
