{# Global pooling with the one or two fully connected layers that follow it, as in squeeze-and-excite.

   A group takes one sample and a slice of the last layer's filters. It makes all of the earlier vectors itself, in
   shared memory: that repeats a little work, and saves the dispatches and barriers between.

   Each vector is made `columns` texels at a time, by teams of invocations that share the terms. #}
% import "common/macros.glsl" as m
% include "common/prelude.glsl"

// The sum over the teams, for the invocations of the first.
vec4 meet(vec4 total, int thread, int columns) {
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

    % for step in range(steps)
    % set last = loop.last
    {
        int columns = 1 << log_columns{{ step }}, teams = {{ group }} >> log_columns{{ step }};
        int start = {{ "slice * columns" if last else 0 }}, stop = {{ "start + columns" if last else "texels%d" % step }};
        for (int first = start; first < stop; first += columns) {
            int wanted = first + (thread & (columns - 1)), t = min(wanted, texels{{ step }} - 1);
            vec4 total = ZERO;
            % if step == 0
            for (int term = thread >> log_columns0; term < terms0; term += {{ in_flight }} * teams) {
                % for i in range(in_flight)
                vec4 value{{ i }} = source(sample_, min(term + {{ i }} * teams, terms0 - 1), t);
                % endfor
                total += value0{% for i in range(1, in_flight) %} + (term + {{ i }} * teams < terms0 ? value{{ i }} : ZERO){% endfor %};
            }
            % else
            for (int term = thread >> log_columns{{ step }}; term < texels{{ step - 1 }}; term += {{ in_flight // 4 }} * teams) {
                % for i in range(in_flight // 4)
                int row{{ i }} = min(term + {{ i }} * teams, texels{{ step - 1 }} - 1);
                vec4 sum{{ i }} = ZERO{% for lane in range(4) %} + vector{{ step - 1 }}[row{{ i }}].{{ "xyzw"[lane] }}
                    * w{{ step }}_texel(w{{ step }}_base + (4 * row{{ i }} + {{ lane }}) * w{{ step }}_step0 + t){% endfor %};
                total += term + {{ i }} * teams < texels{{ step - 1 }} ? sum{{ i }} : ZERO;
                % endfor
            }
            % endif
            total = meet(total, thread, columns);
            % if last
            finish(thread < columns && wanted == t, sample_, t, total);
            % else
            total = mix(ZERO, after{{ step }}_(sample_, t, total), lessThan(4 * t + LANES, ivec4(channels{{ step }})));
            if (thread < columns && wanted == t) vector{{ step }}[t] = total;
            memoryBarrierShared();
            barrier();
            % endif
        }
    }
    % endfor
}
