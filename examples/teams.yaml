# A lane for each of 22 teams: 50 shares in all.
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: ads}
spec:
  subjects: {namespaces: [ads, ads-staging]}
---
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: analytics}
spec:
  subjects: {namespaces: [analytics, analytics-staging]}
---
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: billing}
spec:
  subjects: {namespaces: [billing, billing-staging]}
---
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: catalog}
spec:
  subjects: {namespaces: [catalog, catalog-staging]}
---
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: checkout}
spec:
  subjects: {namespaces: [checkout, checkout-staging]}
---
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: data-platform}
spec:
  subjects: {namespaces: [data-platform, data-platform-staging]}
  shares: 4
---
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: email}
spec:
  subjects: {namespaces: [email, email-staging]}
---
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: fraud}
spec:
  subjects: {namespaces: [fraud, fraud-staging]}
---
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: identity}
spec:
  subjects: {namespaces: [identity, identity-staging]}
---
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: inventory}
spec:
  subjects: {namespaces: [inventory, inventory-staging]}
---
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: logistics}
spec:
  subjects: {namespaces: [logistics, logistics-staging]}
---
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: maps}
spec:
  subjects: {namespaces: [maps, maps-staging]}
---
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: media}
spec:
  subjects: {namespaces: [media, media-staging]}
---
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: ml-serving}
spec:
  subjects: {namespaces: [ml-serving, ml-serving-staging]}
---
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: ml-training}
spec:
  subjects: {namespaces: [ml-training, ml-training-staging]}
  shares: 6
---
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: mobile}
spec:
  subjects: {namespaces: [mobile, mobile-staging]}
---
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: ocr}
spec:
  subjects: {namespaces: [ocr, ocr-staging]}
---
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: payments}
spec:
  subjects: {namespaces: [payments, payments-staging]}
---
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: search}
spec:
  subjects: {namespaces: [search, search-staging]}
---
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: storefront}
spec:
  subjects: {namespaces: [storefront, storefront-staging]}
---
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: support}
spec:
  subjects: {namespaces: [support, support-staging]}
---
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata: {name: video}
spec:
  subjects: {namespaces: [video, video-staging]}
