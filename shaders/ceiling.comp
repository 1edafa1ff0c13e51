{# Multiplies and adds with no loads, for the device's ceiling. #}
% include "common/prelude.glsl"

void work(int item) {
    % for i in range(chains)
    vec4 a{{ i }} = vec4(float(item)) + vec4(LANES) * {{ i + 1 }}.0;
    % endfor
    vec4 b = a0 * 1e-9;
    for (int iteration = 0; iteration < iterations; iteration++) {
        % for i in range(unrolled * chains)
        a{{ i % chains }} = a{{ i % chains }} * b + b;
        % endfor
    }
    y_store(y_base + item, {{ names("a", range(chains)) | join(" + ") }});
}
