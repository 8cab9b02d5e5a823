"""The smallest jobs that between them compile the cached kernels."""

import admbayes as adm

quick = {"seed": 1, "draws": 50, "chains": 1, "progress": False}
adm.MetaRegression("yi ~ 1", adm.example_data("stroke")).fit(**quick)
adm.Network(adm.example_data("parkinsons"), reference=adm.example_data("parkinsons").treatment[0]).fit(**quick)

for name, dose in [("iv_1cmt", 100), ("michaelis_menten", adm.Dose(100, interval=24, steady_state=True))]:
    model = adm.library_model(name)
    study = adm.simulate_study(model, "A", n=20, times=[1, 2, 4, 8], dose=dose, exact=True)
    adm.Analysis(model, [study], integration=adm.GaussHermite(3)).fit("map", max_evaluations=3, progress=False)
